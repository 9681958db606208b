package main

import (
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/lockstep/lockstep/gen/gpu/ir"
)

const (
	driverPackage = "github.com/lockstep/lockstep/accel/driver"
	kernelPackage = "github.com/lockstep/lockstep/accel/kernel"
)

// launchers writes a struct of arguments for each kernel, with its Launch method.
func launchers(kernels []*ir.Kernel) *jen.File {
	f := jen.NewFile("gpu")
	f.HeaderComment(notice)
	f.PackageComment("Package gpu holds the GPU kernels. Offsets and sizes are in 32-bit words.")
	f.PackageComment("It is one of Lockstep's insides, with no compatibility promise.")
	f.ImportNames(map[string]string{driverPackage: "driver", kernelPackage: "kernel", "embed": "embed"})
	f.Comment("//go:embed *.cl *.spv")
	f.Var().Id("files").Qual("embed", "FS")
	for _, k := range kernels {
		for line := range strings.SplitSeq(k.Name+" "+k.Doc, "\n") {
			f.Comment(line)
		}
		f.Type().Id(k.Name).StructFunc(func(g *jen.Group) { arguments(g, k) })
		f.Var().Id("code" + k.Name).Op("=").Add(code(k))
		f.Comment("Launch runs the kernel on so many work-groups.")
		f.Func().Params(jen.Id("k").Id(k.Name)).Id("Launch").Params(jen.Id("groups").Int()).Qual(kernelPackage, "Launch").Block(jen.Return(launch(k)))
	}
	return f
}

func arguments(g *jen.Group, k *ir.Kernel) {
	field := func(f ir.Field, kind *jen.Statement) {
		line := g.Id(f.Name)
		if f.Count > 0 {
			line.Index(jen.Lit(f.Count))
		}
		if line.Add(kind); f.Doc != "" {
			line.Comment(f.Doc)
		}
	}
	for _, buffer := range k.Buffers {
		field(buffer.Field, jen.Qual(driverPackage, "Range"))
	}
	for _, fields := range [][]ir.Field{k.Specials, k.Params} {
		g.Line()
		for _, f := range fields {
			field(f, jen.Int())
		}
	}
}

func code(k *ir.Kernel) jen.Code {
	var accesses []jen.Code
	for _, buffer := range k.Buffers {
		accesses = append(accesses, jen.Qual(driverPackage, map[bool]string{false: "ReadOnly", true: "ReadWrite"}[buffer.Written]))
	}
	return jen.Op("&").Qual(kernelPackage, "Code").Values(jen.Dict{
		jen.Id("Name"):       jen.Lit(k.Name),
		jen.Id("Files"):      jen.Id("files"),
		jen.Id("Buffers"):    jen.Index().Qual(driverPackage, "Access").Values(accesses...),
		jen.Id("Specials"):   jen.Lit(len(k.Specials)),
		jen.Id("Params"):     jen.Lit(k.ParamCount()),
		jen.Id("UsesDot"):    jen.Lit(k.UsesDot()),
		jen.Id("UsesMatrix"): jen.Lit(k.UsesMatrix()),
	})
}

func launch(k *ir.Kernel) jen.Code {
	var buffers []jen.Code
	for _, buffer := range k.Buffers {
		buffers = append(buffers, jen.Id("k").Dot(buffer.Name))
	}
	lines := jen.Options{Open: "{", Close: "}", Separator: ",", Multi: true}
	return jen.Qual(kernelPackage, "Launch").Values(jen.Dict{
		jen.Id("Variant"): jen.Qual(kernelPackage, "Variant").Values(
			jen.Id("Code").Op(":").Id("code"+k.Name),
			jen.Id("Constants").Op(":").Index(jen.Qual(kernelPackage, "MaxSpecials")).Uint32().Values(words(k.Specials)...),
			jen.Id("LocalWords").Op(":").Id(k.LocalWords("k.")),
		),
		jen.Id("Buffers"): jen.Index().Qual(driverPackage, "Range").Values(buffers...),
		jen.Id("Params"):  jen.Index().Uint32().Custom(lines, append([]jen.Code{jen.Lit(0)}, words(k.Params)...)...),
		jen.Id("Groups"):  jen.Id("groups"),
	})
}

func words(fields []ir.Field) (all []jen.Code) {
	for _, f := range fields {
		if f.Count == 0 {
			all = append(all, jen.Uint32().Call(jen.Id("k").Dot(f.Name)))
		}
		for i := range f.Count {
			all = append(all, jen.Uint32().Call(jen.Id("k").Dot(f.Name).Index(jen.Lit(i))))
		}
	}
	return all
}
