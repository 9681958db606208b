package ref

import "github.com/lockstep/lockstep/internal/model"

// Op is one step of a Program: a pointer to one of the structs in this file.
// An op writes only new tensors, and each row of a result depends on that row
// of the operands alone, apart from what Attend, Convolve and Delta read in the cache.
type Op interface {
	Needs() Needs
	// Clone returns a copy that shares nothing to which Needs points.
	Clone() Op
}

type (
	// Input takes the Index-th of the batch's Inputs from the host, whose
	// values are tame already.
	Input struct {
		Out   Tensor
		Index int
	}

	// Embed looks up each row's token in a table.
	Embed struct {
		Out   Tensor
		Table *model.Matrix
	}

	// Recall reads the state in slot Row.Recall of a store.
	Recall struct {
		Out   Tensor
		Store *Store
	}

	// Norm scales X to a root mean square of one, then by Gain, and adds
	// Residual unless that is None. A Gain shorter than X divides its width, and
	// each slice of that length is normed by itself.
	Norm struct {
		Out, X, Residual Tensor
		Gain             []float32
		Epsilon          float32
	}

	// Multiply multiplies X by one or several matrices.
	Multiply struct {
		X        Tensor
		Products []Product
	}

	// Rotate norms each head of Query, Key and Value if it has gains for that, and
	// turns the first two by the row's position. It stores Key and Value in the row's cell
	// of the cache, and gives the queries, scaled and rounded for Attend.
	// Where Key and Value are None it stores nothing.
	Rotate struct {
		Out, Query, Key, Value        Tensor
		Layer                         int
		Rope                          model.Rope
		Scale                         model.QueryScale
		QueryNorm, KeyNorm, ValueNorm []float32
		Epsilon                       float32
	}

	// Attend mixes the cached values of the positions up to Row.Position that lie in
	// the layer's window, by how well their keys match the queries that Rotate gave.
	Attend struct {
		Out, Query Tensor
		Layer      int
		Ahead      int       // unless 0, a row also sees its Row.Ahead positions, which are at most so many
		Cap        float32   // unless 0, the scores go through Cap·tanh(x/Cap)
		Sinks      []float32 // unless nil, one more score for each query head, which has no value
	}

	// Convolve gives, for each channel, the Activation of a weighted sum of X at the row's
	// position and those just before it. It follows the batch's Walks.
	Convolve struct {
		Out, X     Tensor
		Layer      int
		Weights    []float32  // [Taps][Channels], the oldest position's first
		Activation Activation // SiLU or Identity
	}

	// Delta is a gated delta net. For each value head it lets a state decay, corrects what that
	// holds for the row's key towards the row's value, and reads it with the row's query.
	// It follows the batch's Walks.
	Delta struct {
		Out, X      Tensor // X has the queries, the keys and the values
		Beta, Decay Tensor // [ValueHeads], from which come the strengths of the correction and of the decay
		Layer       int
		Bias, Rate  []float32 // [ValueHeads], of the decay
	}

	// Gate computes Activation(X)·Up + Residual, element by element. Either of
	// the two may be None, and Factor then stands for Up. An X of one column
	// stands for every element, if Up is wider.
	Gate struct {
		Out, X, Up, Residual Tensor
		Activation           Activation
		Factor               float32
	}

	// Experts sends each row of X to the experts with the highest Logits, each a
	// gated MLP, and adds up their weighted results and Residual, unless that is None.
	Experts struct {
		Out, X, Logits, Residual Tensor
		Routing
		Gate, Up, Down model.Linear // with all the experts' rows, one expert after another
		Activation     Activation
	}

	// Slice takes as many columns of X as Out has, from column First.
	Slice struct {
		Out, X Tensor
		First  int
	}

	// Join lays its parts end to end.
	Join struct {
		Out   Tensor
		Parts []Tensor
	}

	// Gather keeps the rows that want logits, in their order.
	Gather struct{ Out, X Tensor }

	// Keep writes X to slot Row.Keep of a store, unless that is negative.
	Keep struct {
		X     Tensor
		Store *Store
	}

	// Output hands X to the host when the pass ends.
	Output struct{ X Tensor }
)

// Product is one result of a Multiply: Matrix·X + Bias + Residual.
type Product struct {
	Out Tensor
	model.Linear
	Residual Tensor  // or None
	Cap      float32 // unless zero, the limit of a SoftCap on the sum
}
