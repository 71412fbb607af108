// Package panics keeps a panic from ending the program that calls the library.
package panics

import "fmt"

// Catch runs f, and returns its panic as an error.
func Catch(f func() error) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case error:
			err = cause
		default:
			err = fmt.Errorf("%v", cause)
		}
	}()
	return f()
}

// Guarded returns f for a new goroutine, whose panic no caller could catch.
func Guarded(f func() error) func() error {
	return func() error { return Catch(f) }
}
