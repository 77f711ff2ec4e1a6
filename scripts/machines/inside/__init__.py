"""What runs in a guest: python -m machines.inside MACHINE"""
