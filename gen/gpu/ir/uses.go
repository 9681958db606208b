package ir

// uses counts how often each of the kernel's expressions is used.
func (k *Kernel) uses() map[*node]int {
	uses := map[*node]int{}
	var use func(nodes ...*node)
	use = func(nodes ...*node) {
		for _, n := range nodes {
			if n == nil {
				continue
			}
			if uses[n]++; uses[n] == 1 {
				use(n.args...)
			}
		}
	}
	var walk func(body []statement)
	walk = func(body []statement) {
		for _, s := range body {
			switch s := s.(type) {
			case load:
				use(s.index, s.offset)
			case store:
				use(s.index, s.value)
			case branch:
				use(s.condition)
				walk(s.body)
			case loop:
				use(s.from, s.to, s.step)
				walk(s.body)
			}
		}
	}
	walk(k.body)
	return uses
}

func (k *Kernel) has(o *op) bool {
	for n := range k.uses() {
		if n.op == o {
			return true
		}
	}
	return false
}

// UsesDot reports whether the kernel has an AddDot.
func (k *Kernel) UsesDot() bool { return k.has(opAddDot) }

// UsesMatrix reports whether the kernel has a MatrixDot.
func (k *Kernel) UsesMatrix() bool { return k.has(opMatrixDot) }
