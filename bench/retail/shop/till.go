package shop

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
)

// A till is the database during one call. It hands out copies, and what it saved is dropped if the call is refused.
type till struct {
	*Data
	state State
}

// erased stands in a State for a record that is gone.
const erased = "null"

func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // every value here was read from JSON, or is a finite number
	}
	return text
}

func fetch[T Order | User](t *till, table map[string]T, noun, id string) (record T, err error) {
	original, known := table[id]
	text, changed := t.state[id]
	if !known || text == erased {
		return record, fmt.Errorf("%s not found", noun)
	} else if !changed {
		text = string(encode(original))
	}
	err = json.Unmarshal([]byte(text), &record)
	return record, err
}

func save[T Order | User](t *till, table map[string]T, id string, record T) {
	t.state[id] = string(encode(record))
	if t.state[id] == string(encode(table[id])) {
		delete(t.state, id)
	}
}

func (t *till) order(id string) (Order, error) { return fetch(t, t.Orders, "order", id) }
func (t *till) user(id string) (User, error)   { return fetch(t, t.Users, "user", id) }

func cents(amount float64) float64 { return math.Round(amount*100) / 100 }

// covers checks that the customer has the method and that, if it is a gift card, it holds the amount.
func (u *User) covers(method string, amount float64) error {
	if m, ok := u.Methods[method]; !ok {
		return errors.New("payment method not found")
	} else if m.Balance != nil && *m.Balance < amount {
		return errors.New("the gift card's balance is too low")
	}
	return nil
}

// book adds a payment or a refund to an order. Only a gift card's balance moves at once.
func (u *User) book(o *Order, p Payment) {
	o.Payments = append(o.Payments, p)
	if balance := u.Methods[p.Method].Balance; balance != nil && p.Type == "refund" {
		*balance = cents(*balance + p.Amount)
	} else if balance != nil {
		*balance = cents(*balance - p.Amount)
	}
}
