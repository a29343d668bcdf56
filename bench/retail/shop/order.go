package shop

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// The statuses in which an order can be changed.
const (
	pending   = "pending"
	modified  = "pending (item modified)"
	delivered = "delivered"
)

// An amendment is a change to an order, and perhaps to its customer's gift cards.
type amendment struct {
	arguments
	order    Order
	user     User
	products map[string]Product
}

// amend makes a tool of a change to an order that has one of the statuses.
func amend(change func(*amendment) error, statuses ...string) func(*till, arguments) (any, error) {
	return func(t *till, args arguments) (_ any, err error) {
		a := &amendment{arguments: args, products: t.Products}
		if a.order, err = t.order(a.Order); err != nil {
			return nil, err
		} else if !slices.Contains(statuses, a.order.Status) {
			return nil, fmt.Errorf("the order is not %s", statuses[0])
		} else if a.user, err = t.user(a.order.User); err != nil {
			return nil, err
		} else if err := change(a); err != nil {
			return nil, err
		}
		save(t, t.Orders, a.Order, a.order)
		save(t, t.Users, a.order.User, a.user)
		return a.order, nil
	}
}

func cancel(a *amendment) error {
	if a.Reason != "no longer needed" && a.Reason != "ordered by mistake" {
		return errors.New("that is no reason to cancel")
	}
	for _, p := range a.order.Payments {
		a.user.book(&a.order, Payment{"refund", p.Amount, p.Method})
	}
	a.order.Status, a.order.CancelReason = "cancelled", a.Reason
	return nil
}

func redirect(a *amendment) error {
	a.order.Address = a.Address
	return nil
}

func repay(a *amendment) error {
	paid := a.order.Payments[0]
	if len(a.order.Payments) != 1 || paid.Type != "payment" {
		return errors.New("the order must have exactly one payment")
	} else if paid.Method == a.Method {
		return errors.New("the order was paid in that way already")
	} else if err := a.user.covers(a.Method, paid.Amount); err != nil {
		return err
	}
	a.user.book(&a.order, Payment{"payment", paid.Amount, a.Method})
	a.user.book(&a.order, Payment{"refund", paid.Amount, paid.Method})
	return nil
}

// lines returns a different line of the order for each item that is named.
func (a *amendment) lines() (lines []int, _ error) {
	left := slices.Clone(a.order.Items)
	for _, id := range a.Items {
		line := slices.IndexFunc(left, func(item Item) bool { return item.ID == id })
		if line < 0 || id == "" {
			return nil, fmt.Errorf("the order has too few of item %q", id)
		}
		left[line].ID, lines = "", append(lines, line)
	}
	return lines, nil
}

// swapped returns the order's items with the new ones in place, and how much more they cost.
func (a *amendment) swapped() (items []Item, difference float64, _ error) {
	lines, err := a.lines()
	if err != nil {
		return nil, 0, err
	} else if len(a.NewItems) != len(lines) {
		return nil, 0, errors.New("there must be one new item for each old one")
	}
	items = slices.Clone(a.order.Items)
	for i, line := range lines {
		item := &items[line]
		v := a.products[item.Product].Variants[a.NewItems[i]]
		if !v.Available {
			return nil, 0, fmt.Errorf("item %q is no available variant of that product", a.NewItems[i])
		}
		difference += v.Price - item.Price
		item.ID, item.Price, item.Options = v.ID, v.Price, v.Options
	}
	return items, cents(difference), a.user.covers(a.Method, cents(difference))
}

func modifyItems(a *amendment) error {
	items, difference, err := a.swapped()
	if err != nil {
		return err
	}
	for i, id := range a.Items {
		if id == a.NewItems[i] {
			return errors.New("a new item must differ from the old one")
		}
	}
	p := Payment{"refund", math.Abs(difference), a.Method}
	if difference > 0 {
		p.Type = "payment"
	}
	a.user.book(&a.order, p)
	a.order.Items, a.order.Status = items, modified
	return nil
}

func exchangeItems(a *amendment) (err error) {
	o := &a.order
	o.Status, o.ExchangeMethod = "exchange requested", a.Method
	o.ExchangeItems, o.ExchangeNewItems = slices.Sorted(slices.Values(a.Items)), slices.Sorted(slices.Values(a.NewItems))
	_, o.ExchangeDifference, err = a.swapped()
	return err
}

func returnItems(a *amendment) error {
	if err := a.user.covers(a.Method, 0); err != nil {
		return err
	} else if a.user.Methods[a.Method].Balance == nil && a.Method != a.order.Payments[0].Method {
		return errors.New("a refund goes to the original payment method or a gift card")
	}
	a.order.Status, a.order.ReturnItems, a.order.ReturnMethod = "return requested", slices.Sorted(slices.Values(a.Items)), a.Method
	_, err := a.lines()
	return err
}
