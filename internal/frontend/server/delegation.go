package server

import (
	"net/http"

	"github.com/cordon-run/cordon/internal/store"
)

func delegationRoutes() []route {
	return []route{
		{"POST", "/v1/delegations", agents, nil, (*exchange).delegate},
		{"GET", "/v1/runs/{id}/events", agents, nil, (*exchange).runEvents},
	}
}

func (x *exchange) delegate() error {
	f := x.form("name", "contract", "tools", "budgets", "ttl")
	share, ttl := store.Share{Name: f.filled("name"), Contract: f.text("contract"), Budgets: map[string]int64{}}, f.ttl()
	for _, item := range field[[]any](f, "tools", "a list of names") {
		name, ok := item.(string)
		share.Tools = append(share.Tools, name)
		if !ok {
			f.fail("tools must be a list of names")
		}
	}
	for unit, value := range f.object("budgets") {
		amount, ok := value.(int64)
		share.Budgets[unit] = amount
		if !ok {
			f.fail("budgets must hold only whole numbers")
		}
	}
	if f.err != nil {
		return f.err
	}
	child, token, err := x.session.Delegate(x.r.Context(), share, ttl)
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, object{"run": child.ID, "token": token, "expires_at": child.Expires.UTC()})
}
