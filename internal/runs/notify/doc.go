// Package notify tells people that an action waits for them, or has an unknown outcome: by a
// command of the user's, and by a webhook.
//
// The user or an operator chooses both, so neither passes the gate. A webhook gets each message at least once, and may
// get it twice. No decision depends on a message having arrived.
package notify
