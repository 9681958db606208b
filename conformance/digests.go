package conformance

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// digests pins the logits of one fixed script for each format, so that the
// oracle itself cannot drift between releases, compilers or architectures.
// Changing one means raising ref.ArithmeticVersion.
var digests = map[quant.Format]string{
	quant.F32:  "c11fbb75328a3cc2c8f3c9406864a16c",
	quant.F16:  "31c8432cca79821342fb4a6ed32c3838",
	quant.BF16: "aee43d5a41b90b8be6f61ee26c4ea279",
	quant.Q8_0: "351c86c5e9a38996e6bed72cddced7c0",
	quant.Q4_0: "b77f0cee13ed13dff43f91ee7234df56",
	quant.Q4_1: "d5b690a84c54bc58442bfbce787e8d46",
	quant.Q5_0: "bcddcaa76bfa49493c07b7867dc77a74",
	quant.Q5_1: "beea027c08d309b0fc488f8ac52eb9df",
	quant.Q2_K: "b23a91a5370710f1d10e1a39c656295f",
	quant.Q3_K: "f9ef2a2f4c2e8ca48a9e4d98311b2200",
	quant.Q4_K: "0e1ba5a73e52a5e94e6c1e7882acba64",
	quant.Q5_K: "68dc2463729663b44888f01e3c6eb46d",
	quant.Q6_K: "ab7b45266c0790ee081843da80e6e4da",

	quant.IQ4_NL:  "8b94351ef1266579da4a31986499fbc4",
	quant.IQ4_XS:  "d1e474b49b83ba49fb0fc630f2486e61",
	quant.MXFP4:   "69e1970b76c1d18f0383aa2c47e8725c",
	quant.IQ3_S:   "2d35e68ebe7058dd10b56e01c341f0f9",
	quant.IQ3_XXS: "de2262e5547ca13764f73b0ee88bb87c",
	quant.IQ2_S:   "33b4fbf4cca9f44fd78359a153b30675",
	quant.IQ2_XS:  "3fb8c57f30e287e4fc35d4b0fabc4e3c",
	quant.IQ2_XXS: "762b92ce97919f817bcd47de492c51ea",
}

// Digests holds a backend to the committed digests.
func Digests(t *testing.T, backend ref.Backend) {
	for _, format := range quant.All {
		t.Run(format.String(), func(t *testing.T) {
			n := newNoise(uint64(format))
			m := n.model(model.Config{
				Architecture: []string{"llama", "qwen2", "qwen3"}[format%3],
				Vocabulary:   50, Width: 256, FeedForward: 512, Layers: 1, Heads: 4, KVHeads: 2, HeadDim: 64,
			}, func(int) quant.Format { return format })
			c, _ := n.decode(m, 60, []int{1, 9, 5})
			results, err := c.run(backend)
			require.NoError(t, err)

			hash := sha256.New()
			for _, rows := range results {
				for _, logits := range rows {
					require.NoError(t, binary.Write(hash, binary.LittleEndian, logits))
				}
			}
			require.Equal(t, digests[format], hex.EncodeToString(hash.Sum(nil)[:16]))
		})
	}
}
