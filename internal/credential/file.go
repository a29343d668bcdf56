package credential

// InFile searches a file by its format, which its name tells.
func InFile(name string, data []byte) []Finding {
	return InText(string(data))
}
