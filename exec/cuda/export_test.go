package cuda

// Serial returns the options with branches turned off.
func Serial(o Options) Options {
	o.serial = true
	return o
}

var WithoutEvents = withoutEvents
