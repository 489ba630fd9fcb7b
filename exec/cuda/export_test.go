package cuda

var WithoutEvents = withoutEvents
