// Fails with the fault that is named, at the given depth of calls, with the given value.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"time"
)

type order struct{ total, stock int }

var none *order

func total() { println(none.total) }

func stock() { println(none.stock) }

func recurse(n int) int { return recurse(n+1) + 1 }

func again(first string) {
	defer func() { panic("cannot roll back") }()
	panic(first)
}

func call(left int, action func()) {
	if left > 0 {
		call(left-1, action)
	} else {
		action()
	}
}

func main() {
	depth, _ := strconv.Atoi(os.Args[2])
	value := os.Args[3]
	_, missing := os.Open("/missing/" + value)
	_, notNumber := strconv.Atoi(value)
	faults := map[string]func(){
		"index":    func() { println([]int{}[depth]) },
		"nil-a":    total,
		"nil-b":    stock,
		"map":      func() { map[int]int(nil)[depth] = 1 },
		"error-a":  func() { panic(fmt.Errorf("cannot charge: %w", missing)) },
		"error-b":  func() { panic(fmt.Errorf("cannot charge: %w", notNumber)) },
		"again-a":  func() { again("the bank is down") },
		"again-b":  func() { again("the disk is full") },
		"lines-a":  func() { panic("the order is not valid\nemail is required\nSee the manual") },
		"lines-b":  func() { panic("the order is not valid\ntotal is negative\nSee the manual") },
		"routine":  func() { go panic("the mailbox is full"); time.Sleep(time.Hour) },
		"deadlock": func() { select {} },
		"stack":    func() { debug.SetMaxStack(1 << 20); recurse(0) },
		"memory":   func() { println(make([]byte, 1<<46+depth)) },
		"fatal-a":  func() { log.Fatal("the ledger is closed") },
		"fatal-b":  func() { log.Fatalf("cannot refund: %v", missing) },
	}
	if depth > 0 {
		log.Print("cannot reach the cache")
		debug.SetTraceback("all")
		for i := 0; i < depth; i++ {
			go call(i%5, func() { select {} })
		}
	}
	call(depth, faults[os.Args[1]])
}
