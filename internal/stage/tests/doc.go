// Package tests holds the tests of staging as a whole, since nearly each one captures, shows and applies.
package tests
