// Prints what the parts of Go's runtime that lean on the kernel give.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func goroutines() {
	var group sync.WaitGroup
	var total atomic.Int64
	for i := 0; i < 2000; i++ {
		group.Add(1)
		go func(size int) {
			defer group.Done()
			time.Sleep(time.Duration(size) * time.Microsecond)
			total.Add(int64(len(strings.Repeat("x", size*50))))
		}(i)
	}
	group.Wait()
	fmt.Println("allocated", total.Load())
}

// The collector can stop a loop without calls only by a signal.
func preemption() {
	var started, done atomic.Bool
	go func() {
		for started.Store(true); !done.Load(); {
		}
	}()
	for !started.Load() {
		runtime.Gosched()
	}
	runtime.GC()
	done.Store(true)
	fmt.Println("preempted")
}

func poller() {
	reader, writer, err := os.Pipe()
	must(0, err)
	must(0, reader.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	fmt.Println(reader.Read(make([]byte, 1)))
	must(0, reader.SetReadDeadline(time.Time{}))
	go func() {
		must(writer.Write(make([]byte, 1<<20)))
		writer.Close()
	}()
	fmt.Println("piped", len(must(io.ReadAll(reader))))
}

func children() {
	upper := exec.Command("tr", "a-z", "A-Z")
	upper.Stdin = strings.NewReader("from a child")
	fmt.Println(string(must(upper.Output())))
	fmt.Println(exec.Command("sh", "-c", "exit 3").Run())
	fmt.Println(exec.Command("./missing").Run())

	limited, cancel := context.WithCancel(context.Background())
	sleeper := exec.CommandContext(limited, "sleep", "100")
	must(0, sleeper.Start())
	time.AfterFunc(20*time.Millisecond, cancel)
	fmt.Println(sleeper.Wait())
}

func signals() {
	received := make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGUSR1)
	must(0, exec.Command("sh", "-c", "kill -USR1 $PPID").Run())
	fmt.Println(<-received)

	defer func() { fmt.Println(recover()) }()
	var nowhere *int
	fmt.Println(*nowhere)
}

func main() {
	goroutines()
	preemption()
	poller()
	children()
	signals()
}
