from pyprof.cli.main import main

main()
