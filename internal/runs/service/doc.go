// Package service keeps a contract's tools available for cordon serve and cordon mcp: it loads the
// contract, resolves its targets' secrets, and reloads it.
//
// If a reload fails, the old contract stays in force and writes are refused. It speaks no protocol, and
// assumes that its caller authenticates requests.
package service
