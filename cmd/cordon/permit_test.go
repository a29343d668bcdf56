package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A function that is handed a gate.Permit must begin by checking it and returning on failure, or by
// passing it to another, which this holds to the same rule. The gate's own test shows that Check
// refuses a permit for another kind, so an effect that named the wrong one could never run.
func TestEveryEffectChecksItsPermitFirst(t *testing.T) {
	files, effects := token.NewFileSet(), 0
	err := filepath.WalkDir("../../internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for signature, body := range functionsOf(file) {
			if name, takes := permitParameter(signature); takes {
				effects++
				if !beginsWithPermit(body, name) {
					t.Errorf("%s: the function does something before it checks its permit", files.Position(signature.Pos()))
				}
			}
		}
		return nil
	})
	if err != nil || effects == 0 {
		t.Errorf("%d functions take a permit (%v)", effects, err)
	}
}

func TestTheRuleForPermitsCanFail(t *testing.T) {
	for body, want := range map[string]bool{
		`if err := p.Check(kind); err != nil { return err }; return send()`: true,
		`return send(p)`:                   true,
		`return send()`:                    false,
		`send(); return other(p)`:          false,
		`_ = p.Check(kind); return send()`: false,
		`if err := p.Check(kind); err != nil { log(err) }; return send()`:   false,
		`if err := p.Check(kind); err == nil { return err }; return send()`: false,
	} {
		function, err := parser.ParseExpr("func(p gate.Permit) error {" + body + "}")
		if err != nil || beginsWithPermit(function.(*ast.FuncLit).Body, "p") != want {
			t.Errorf("%s: want %v (%v)", body, want, err)
		}
	}
}

func functionsOf(file *ast.File) map[*ast.FuncType]*ast.BlockStmt {
	all := map[*ast.FuncType]*ast.BlockStmt{}
	for node := range ast.Preorder(file) {
		switch f := node.(type) {
		case *ast.FuncDecl:
			all[f.Type] = f.Body
		case *ast.FuncLit:
			all[f.Type] = f.Body
		}
	}
	return all
}

func permitParameter(signature *ast.FuncType) (name string, takes bool) {
	for _, field := range signature.Params.List {
		if types.ExprString(field.Type) == "gate.Permit" {
			if len(field.Names) > 0 {
				name = field.Names[0].Name
			}
			return name, true
		}
	}
	return "", false
}

func beginsWithPermit(body *ast.BlockStmt, permit string) bool {
	if len(body.List) == 0 {
		return false
	}
	if check, ok := body.List[0].(*ast.IfStmt); ok {
		call, assigns := check.Init.(*ast.AssignStmt)
		if !assigns || len(check.Body.List) != 1 {
			return false
		}
		_, returns := check.Body.List[0].(*ast.ReturnStmt)
		return returns && strings.HasPrefix(types.ExprString(call.Rhs[0]), permit+".Check(") && types.ExprString(check.Cond) == "err != nil"
	}
	for node := range ast.Preorder(body.List[0]) {
		if call, ok := node.(*ast.CallExpr); ok && slices.ContainsFunc(call.Args, func(arg ast.Expr) bool { return types.ExprString(arg) == permit }) {
			return true
		}
	}
	return false
}
