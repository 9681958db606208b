package device

// A Fault is an error that is a device's or its driver's doing, and not the model's or the user's.
type Fault struct {
	Device string // as --device spells it
	Err    error
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// Blame makes an error a device's Fault, unless it is nil.
func Blame(device string, err error) error {
	if err == nil {
		return nil
	}
	return &Fault{device, err}
}
