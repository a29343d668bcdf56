package proof

// What a packet can claim. Scripts and catalogs rely on the spellings.
const (
	DesignReviewed    = "design-reviewed"
	IsolationVerified = "isolation-verified"
	RecoveryProven    = "recovery-proven"
	ProductionReady   = "production-ready"
)

// Claims lists them. Each includes those before it.
func Claims() []string {
	return []string{DesignReviewed, IsolationVerified, RecoveryProven, ProductionReady}
}
