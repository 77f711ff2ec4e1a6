// Works in goroutines, whose stacks are tiny. With cgo it is linked dynamically, and so loads the agent.
package main

// static int one(void) { return 1; }
import "C"

import (
	"os"
	"syscall"
)

//go:noinline
func burn(done chan int) {
	var used syscall.Rusage
	sum := 0
	for ; used.Utime.Nano() < 3e8; syscall.Getrusage(syscall.RUSAGE_SELF, &used) {
		for turn := 0; turn < 1e6; turn++ {
			sum += turn
		}
	}
	done <- sum * int(C.one())
}

func main() {
	done := make(chan int)
	go burn(done)
	go burn(done)
	<-done
	<-done
	os.Stdout.WriteString("unharmed\n")
}
