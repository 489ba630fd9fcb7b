// Package costmodel turns the counts of an op into time.
//
// A time is split into eight [Components], paid once or on every run.
// A Machine describes devices and the links between them, so planning for
// a machine needs no such hardware.
package costmodel
