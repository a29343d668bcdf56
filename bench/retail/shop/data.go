package shop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
)

// Data is a shop's starting state, in the form of τ²-bench's db.json. Nothing changes it.
type Data struct {
	Products map[string]Product `json:"products"`
	Users    map[string]User    `json:"users"`
	Orders   map[string]Order   `json:"orders"`
}

// A Product is a type of goods.
type Product struct {
	Name     string             `json:"name"`
	ID       string             `json:"product_id"`
	Variants map[string]Variant `json:"variants"`
}

// A Variant is a product with its options chosen.
type Variant struct {
	ID        string            `json:"item_id"`
	Options   map[string]string `json:"options"`
	Available bool              `json:"available"`
	Price     float64           `json:"price"`
}

// A User is a customer.
type User struct {
	ID   string `json:"user_id"`
	Name struct {
		First string `json:"first_name"`
		Last  string `json:"last_name"`
	} `json:"name"`
	Address Address           `json:"address"`
	Email   string            `json:"email"`
	Methods map[string]Method `json:"payment_methods"`
	Orders  []string          `json:"orders"`
}

// An Address is a customer's or an order's.
type Address struct {
	Address1 string `json:"address1"`
	Address2 string `json:"address2"`
	City     string `json:"city"`
	State    string `json:"state"`
	Country  string `json:"country"`
	Zip      string `json:"zip"`
}

// A Method is a way to pay. Only a gift card has a balance.
type Method struct {
	ID       string   `json:"id"`
	Source   string   `json:"source"`
	Brand    string   `json:"brand,omitempty"`
	LastFour string   `json:"last_four,omitempty"`
	Balance  *float64 `json:"balance,omitempty"`
}

// An Order has the fields after Payments only once something was asked for it.
type Order struct {
	ID           string          `json:"order_id"`
	User         string          `json:"user_id"`
	Address      Address         `json:"address"`
	Items        []Item          `json:"items"`
	Status       string          `json:"status"`
	Fulfillments json.RawMessage `json:"fulfillments,omitempty"`
	Payments     []Payment       `json:"payment_history"`

	CancelReason       string   `json:"cancel_reason,omitempty"`
	ExchangeItems      []string `json:"exchange_items,omitempty"`
	ExchangeNewItems   []string `json:"exchange_new_items,omitempty"`
	ExchangeMethod     string   `json:"exchange_payment_method_id,omitempty"`
	ExchangeDifference float64  `json:"exchange_price_difference,omitempty"`
	ReturnItems        []string `json:"return_items,omitempty"`
	ReturnMethod       string   `json:"return_payment_method_id,omitempty"`
}

// An Item is a line of an order.
type Item struct {
	Name    string            `json:"name"`
	Product string            `json:"product_id"`
	ID      string            `json:"item_id"`
	Price   float64           `json:"price"`
	Options map[string]string `json:"options"`
}

// A Payment is a "payment" or a "refund".
type Payment struct {
	Type   string  `json:"transaction_type"`
	Amount float64 `json:"amount"`
	Method string  `json:"payment_method_id"`
}

// Load reads a db.json. An unknown field is an error, as the shop would drop it unseen.
func Load(path string) (*Data, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var d Data
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&d); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for id, o := range d.Orders {
		if _, known := d.Users[o.User]; !known || len(o.Payments) == 0 {
			return nil, fmt.Errorf("%s: the order %q needs a known customer and a payment", path, id)
		}
	}
	return &d, nil
}
