// Spins in a leaf that has no stack frame, and so saves no frame pointer.
package main

import "syscall"

var sink int

//go:noinline
func grind(rounds int) {
	for round := 0; round < rounds; round++ {
		sink += round
	}
}

//go:noinline
func mill() {
	var usage syscall.Rusage
	for usage.Utime.Nano() < 500e6 {
		for turn := 0; turn < 10000; turn++ {
			grind(50)
		}
		syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	}
}

func main() { mill() }
