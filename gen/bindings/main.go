// Command bindings writes kernels/vk and kernels/cl from Khronos's own
// descriptions of Vulkan and OpenCL. Run it from the repository's root.
//
// It binds exactly the names that the drivers' sources select from vk or cl,
// so to use another command, struct or constant, write the use and run it again.
//
// It is one of Lockstep's insides, with no compatibility promise.
package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"path/filepath"
)

func main() {
	registry := flag.String("registry", "/usr/share/vulkan/registry/vk.xml", "Vulkan's registry (Debian: libvulkan-dev)")
	header := flag.String("header", "/usr/include/CL/cl.h", "OpenCL's header (Debian: opencl-c-headers)")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("bindings: ")

	if err := generate(readRegistry, *registry, "accel/vulkan"); err != nil {
		log.Fatal(err)
	}
	if err := generate(readHeader, *header, "accel/opencl"); err != nil {
		log.Fatal(err)
	}
}

func generate(read func(path string) (*api, error), path, driver string) error {
	api, err := read(path)
	if err != nil {
		return err
	}
	used, err := usedNames(driver, api.pkg)
	if err != nil {
		return err
	}
	file, err := emit(api, used)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return file.Save(filepath.Join("kernels", api.pkg, api.pkg+".go"))
}

// usedNames collects each Name in pkg.Name and in anything.pkg.Name: the
// drivers keep their table of commands in a field named after the package.
func usedNames(folder, pkg string) (map[string]bool, error) {
	paths, _ := filepath.Glob(filepath.Join(folder, "*.go"))
	if len(paths) == 0 {
		return nil, fmt.Errorf("no Go files in %s; run from the repository's root", folder)
	}
	used := map[string]bool{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if selector, ok := node.(*ast.SelectorExpr); ok && lastName(selector.X) == pkg {
				used[selector.Sel.Name] = true
			}
		}
	}
	return used, nil
}

func lastName(expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.Ident:
		return expr.Name
	case *ast.SelectorExpr:
		return expr.Sel.Name
	}
	return ""
}
