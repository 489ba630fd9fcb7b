package main

func Example() {
	main()
	// Output:
	// cpu  decode
	// gpu0 demosaic, denoise, histogram
	// cpu  curve
	// gpu0 tone
	// estimated 1996 ms, against 59580 ms on the host; optimal: true
	// curve is on cpu: no kernel (the stage is serial)
}
