package main

import "github.com/lockstep/lockstep/internal/testing/environment"

func init() { environment.Clear() }
