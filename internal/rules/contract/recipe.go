package contract

import "slices"

// A RecipePart is a way in which a disposable sandbox can differ from the served contract and workspace.
type RecipePart string

// The parts of a recipe.
const (
	RecipeContract RecipePart = "contract"
	RecipeFolder   RecipePart = "folder"
	RecipeGit      RecipePart = "git"
	RecipeFiles    RecipePart = "files"
	RecipeContinue RecipePart = "continue"
)

// RecipeParts lists every RecipePart.
var RecipeParts = []RecipePart{RecipeContract, RecipeFolder, RecipeGit, RecipeFiles, RecipeContinue}

// Recipes returns the parts that a recipe may have. A contract without sandboxes has none.
func (c *Contract) Recipes() []RecipePart {
	if len(c.SandboxTools) == 0 {
		return nil
	} else if c.SandboxRecipes == nil {
		return slices.Clone(RecipeParts)
	}
	return c.SandboxRecipes
}

func (c *Contract) recipesText() string {
	if c.SandboxRecipes != nil && len(c.SandboxRecipes) == 0 {
		return entry("sandbox_recipes", "[]")
	}
	return items("sandbox_recipes", c.SandboxRecipes, func(part RecipePart) string { return string(part) })
}
