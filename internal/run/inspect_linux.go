package run

func (x *session) prepareInspection() error { return nil }
