package main

func Example() {
	main()
	// Output:
	// MatMul: 65536 multiply-adds
	// MatMul: 512 multiply-adds
	// y = [1020 2036 1532 3058]
	// SparseMatMul: 512 multiply-adds
	// MatMul: 512 multiply-adds
	// y = [1020 2036 1532 3058]
}
