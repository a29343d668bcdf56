package server

import (
	"bytes"
	"math"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

func TestPrometheusReadsWhatWasCounted(t *testing.T) {
	const odd = "a\"b\\c\nd} é"
	calls, times := counter("calls_total", "Calls."), histogram("took_seconds", "Time.", 1, 4)
	calls.add(1, "route", odd)
	calls.add(2e9, "route", odd)
	for _, took := range []float64{0.5, 1, 3, 100} {
		times.add(took, "route", "x")
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	got, err := parser.TextToMetricFamilies(bytes.NewReader(counter("unused_total", "None.").appendTo(gauge("up", "Up.", 1).appendTo(times.appendTo(calls.appendTo(nil))))))
	if err != nil {
		t.Fatal(err)
	}
	if c := got["calls_total"].GetMetric(); len(c) != 1 || c[0].GetCounter().GetValue() != 2e9+1 || c[0].GetLabel()[0].GetValue() != odd {
		t.Errorf("the counter reads %v", c)
	}
	if up := got["up"].GetMetric()[0].GetGauge().GetValue(); up != 1 {
		t.Errorf("the gauge reads %v", up)
	}
	h := got["took_seconds"].GetMetric()[0].GetHistogram()
	want := map[float64]uint64{1: 2, 4: 3, math.Inf(1): 4}
	for _, b := range h.GetBucket() {
		if want[b.GetUpperBound()] != b.GetCumulativeCount() {
			t.Errorf("the bucket %v", b)
		}
	}
	if len(h.GetBucket()) != 3 || h.GetSampleCount() != 4 || h.GetSampleSum() != 104.5 {
		t.Errorf("the histogram reads %v", h)
	}
}
