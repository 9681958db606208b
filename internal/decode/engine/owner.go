package engine

// Owner stands for the requests that take one share of the engine together, as the choices of a turn do.
// The zero value is ready for use, with one engine.
type Owner struct {
	running int // jobs
	read    int // tokens of its prompts that were not in the cache as they came
	drawn   int
	skipped int // the latest turn of the loop in which it could start no more
}

const (
	// brief is the tokens of a reply that still counts as short, and the passes for which a long one gives way at a time.
	brief = 32
	// giant is how many times the work of a short request another must be, to give way to it.
	giant = 8
)

// yieldsTo reports whether another owner's work is short, and far less than this one's.
func (o *Owner) yieldsTo(other *Owner) bool {
	return other.drawn < brief && o.read+o.drawn > giant*(other.read+other.drawn)
}
