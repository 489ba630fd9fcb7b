//go:build !linux || !(amd64 || arm64)

package main

import "fmt"

func main() { fmt.Println("There is no GPU to use: this example needs 64-bit Linux.") }
