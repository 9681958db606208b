package device

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	kernels "github.com/lockstep/lockstep/kernels/cpu"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

// withKernels returns this CPU's kernels for a test to change, and forgets the verdicts before and after it.
func withKernels(t *testing.T) []*tile.Kernels {
	supported := kernels.Supported()
	if supported == nil {
		t.Skip("this CPU or build has no SIMD kernels")
	}
	verdicts = newVerdicts()
	t.Cleanup(func() { verdicts = newVerdicts() })
	return supported
}

// follow has each of some kernels call after when it is done, until the test ends.
func follow(t *testing.T, list []func(*tile.Product), after func(*tile.Product)) {
	for i, kernel := range list {
		list[i] = func(p *tile.Product) { kernel(p); after(p) }
		t.Cleanup(func() { list[i] = kernel })
	}
}

func flipABit(p *tile.Product) { *p.Out = math.Float32frombits(math.Float32bits(*p.Out) ^ 1) }

// opened returns the device that the settings lead to, and what was said on the way.
func opened(t *testing.T, s Settings) (device string, notices []string) {
	s.Notice = func(line string) { notices = append(notices, line) }
	backend, err := OpenCPU(s)
	require.NoError(t, err)
	machine, err := backend.Load(t.Context(), ref.Workload{})
	require.NoError(t, err)
	defer machine.Close()
	return machine.Device(), notices
}

func TestEveryTierGivesItsKnownAnswers(t *testing.T) {
	for _, tier := range cpu.Tiers() {
		device, _ := opened(t, Settings{Device: "cpu:" + tier})
		require.Equal(t, "cpu:"+tier, device)
	}
}

func TestABrokenTierIsPassedOver(t *testing.T) {
	for _, format := range []quant.Format{quant.Q8_0, quant.Q4_0, quant.Q4_K, quant.Q6_K, quant.IQ4_XS, quant.IQ2_XXS} {
		for _, several := range []bool{false, true} {
			t.Run(fmt.Sprint(format, " several=", several), func(t *testing.T) {
				best := withKernels(t)[0]
				broken := best.Multiply[format][:1]
				if several {
					broken = best.Multiply[format][1:]
				}
				follow(t, broken, flipABit)
				device, notices := opened(t, Settings{})
				require.Equal(t, "cpu:"+cpu.Tiers()[1], device)
				require.Len(t, notices, 1)
				require.Regexp(t, fmt.Sprintf(`^cpu:%s is not used: it fails its known answers .*\(%v, `, best.Name, format), notices[0])
			})
		}
	}
}

func TestTheOracleIsTheLastResort(t *testing.T) {
	supported := withKernels(t)
	for _, k := range supported {
		silu := k.Gate[ref.SiLU]
		k.Gate[ref.SiLU] = k.Gate[ref.GELU]
		defer func() { k.Gate[ref.SiLU] = silu }()
	}
	device, notices := opened(t, Settings{Device: "cpu"})
	require.Equal(t, "cpu:scalar", device)
	require.Len(t, notices, len(supported))
}

func TestABrokenTierThatIsNamedIsAnError(t *testing.T) {
	best := withKernels(t)[0]
	follow(t, best.Multiply[quant.Q4_K], flipABit)
	name := "cpu:" + best.Name
	_, err := OpenCPU(Settings{Device: name})
	require.ErrorContains(t, err, name+" cannot be used: it fails its known answers")
	require.ErrorAs(t, err, new(*Fault))
	require.ErrorAs(t, err, new(*check.Difference))

	device, _ := opened(t, Settings{Device: name, Unchecked: true})
	require.Equal(t, name, device, "so that a report can say more")
}

func TestKnownAnswersRunOnceAndOnlyForTheTierInUse(t *testing.T) {
	supported := withKernels(t)
	calls := make([]int, len(supported))
	for i, k := range supported {
		follow(t, k.Multiply[quant.Q4_K][:1], func(*tile.Product) { calls[i]++ })
	}
	opened(t, Settings{})
	opened(t, Settings{Device: "cpu:" + supported[0].Name})
	require.Equal(t, append([]int{1}, make([]int, len(supported)-1)...), calls)
}
