package main

import "fmt"

// The exit statuses, besides 0.
const (
	exitFailure = 1
	exitUsage   = 2
	exitData    = 3
)

// exitMeanings explains each status, for the manual.
var exitMeanings = []string{
	0:           "Success.",
	exitFailure: "The command could not do its work. One line on standard error gives the cause and the remedy.",
	exitUsage:   "An argument, option, variable or hints file is wrong. Nothing was done.",
	exitData:    "Written data has not reached the store, was given up, or may have gone with a daemon that died.",
}

// exitError is an error with an exit status of its own.
type exitError struct {
	status int
	cause  error // nil if it has been printed already
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

func usageError(cause error) error { return exitError{exitUsage, cause} }
func dataError(cause error) error  { return exitError{exitData, cause} }
