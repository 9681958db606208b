package kernel

import "github.com/lockstep/lockstep/ref"

// A step of a walk is one word: its ref.StepKind in the low StepBits, and above
// those its snapshot, its entry, or for an Advance its row.
const (
	StepBits = 8 // with fewer, LLVM switches on an integer so narrow that Oclgrind misreads it
	// Clear is the kind of a Load from ref.Nowhere.
	Clear = ref.Save + 1
)

// A row has a record for each value head of a delta net: these fields, its key,
// and its query. The head's entry in the journal has its corrections in place of the query.
const (
	HeadDecay    = 0
	HeadStrength = 1
	HeadKey      = 4 // aligned for wide loads
)
