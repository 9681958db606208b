// Package model describes a language model's shape and weights, and loads them
// from GGUF files and Hugging Face folders. It is one of Lockstep's insides,
// with no compatibility promise.
package model

// Config is the shape of a decoder.
type Config struct {
	Architecture string // a key of Families
	Vocabulary   int    // rows of the embedding and output matrices, padding included
	Width        int    // of the residual stream
	FeedForward  int    // width inside the gated feed-forward block
	Layers       int
	Heads        int // query heads
	KVHeads      int // key and value heads; divides Heads
	HeadDim      int // even
	Context      int // positions that the model was trained for
	Epsilon      float32
	Rope         Rope
	NoRope       []int // the layers that go without it, in order

	PerLayer   []Layer // a pattern that repeats, for [Config.Layer]; nil if all layers attend alike, to every position
	QueryScale QueryScale
	ScoreCap   float32 // unless 0, attention's scores go through ScoreCap·tanh(x/ScoreCap)
	NormValues bool    // each head of the values goes through a norm without a gain

	GELU                bool    // in place of SiLU
	EmbeddingScale      float32 // or 0, which stands for 1
	BranchScale         float32 // likewise; a factor on each branch before it is added
	LogitDivisor        float32 // likewise
	LogitCap            float32 // like ScoreCap, for the logits
	LayerEmbeddingWidth int     // of each layer's own embedding of the token, or 0

	Mixture     Mixture
	DenseLayers []int // those that go without the mixture, in order

	Recurrence Recurrence // of the layers that PerLayer makes Recurrent
}

// Mixture is the shape of a layer's experts. It is zero in a dense model.
type Mixture struct {
	Experts, Used int
	FeedForward   int  // width inside one expert
	Shared        int  // width inside the MLP that Granite has beside its experts, or 0
	OverAll       bool // the softmax is over all the experts, so the weights of those used add up to less than one
	Clamped       bool // the experts have gpt-oss's clamped gate
}

// Model is a decoder's weights. Loading one reads only headers and the small
// vectors; a backend reads the matrices when it needs them.
//
// The same weights look the same here whichever file they came from: a loader
// cuts fused matrices apart, and puts the rows of a head in [Config.HeadOrder].
type Model struct {
	Config
	Embedding  *Matrix // [Vocabulary, Width]
	Blocks     []Block // [Layers]
	OutputNorm []float32
	Output     *Matrix // [Vocabulary, Width]; the Embedding itself when they are tied

	LayerEmbeddings LayerEmbeddings

	MTPLayers  int      // in its checkpoint, beside the Blocks. Only a drafter reads them.
	Suppressed []int32  // tokens that are never drawn
	Notes      []string // for the user: what the files have that is left out
}

// Block is one layer. Biases, norms and matrices are nil where the
// architecture has none.
type Block struct {
	Index int // its layer, from which a declaration takes its sizes

	AttentionNorm []float32 // [Width]
	Query         Linear    // [Heads·HeadDim, Width]
	Key, Value    Linear    // [KVHeads·HeadDim, Width], where its [Layer] has them
	QueryNorm     []float32 // [HeadDim]
	KeyNorm       []float32 // [HeadDim]
	Sinks         []float32 // [Heads] or nil: one more score for each, which has no value
	AttentionGate Linear    // like Query; its sigmoid is a factor on attention's result
	Mixer         Mixer     // in place of all those but the first, in a Recurrent layer
	Out           Linear    // [Width, Heads·HeadDim], or as wide as the Mixer's result

	FeedForwardNorm []float32 // [Width]
	Gate, Up        Linear    // [FeedForward, Width]
	Down            Linear    // [Width, FeedForward]
	Experts         Experts   // in place of those three, or beside them
	SharedGate      Linear    // [1, Width]; its sigmoid is a factor on the result of an MLP beside experts

	PostAttentionNorm, PostFeedForwardNorm []float32 // [Width], for a branch before it is added

	EmbeddingGate     Linear    // [LayerEmbeddingWidth, Width]
	EmbeddingOut      Linear    // [Width, LayerEmbeddingWidth]
	PostEmbeddingNorm []float32 // [Width]

	OutputScale []float32 // [1], a factor on the layer's result
}

// Experts is a block's mixture of experts, if it has a Router. Each of the other
// matrices has all the experts' rows, one expert after another.
type Experts struct {
	Router   Linear    // [Experts, Width]
	Gate, Up Linear    // [Experts·Mixture.FeedForward, Width]
	Down     Linear    // [Experts·Width, Mixture.FeedForward]
	Scales   []float32 // [Experts], a factor on each one's result

	// Gemma 4 norms what the router and the experts read, what the experts give, and what the MLP beside them gives.
	RouterNorm, Norm, PostNorm, PostMLPNorm []float32 // [Width]
}

// LayerEmbeddings give each layer an embedding of the token, if the model has a LayerEmbeddingWidth.
type LayerEmbeddings struct {
	Table      Linear    // [Vocabulary, Layers·LayerEmbeddingWidth]
	Projection Linear    // [Layers·LayerEmbeddingWidth, Width]
	Norm       []float32 // [LayerEmbeddingWidth]
}

// Linear is a matrix and its optional bias.
type Linear struct {
	Matrix *Matrix
	Bias   []float32 // [Matrix.Rows] or nil
}
