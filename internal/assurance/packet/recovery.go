package packet

import "github.com/cordon-run/cordon/internal/assurance/certify"

func triggers() (all []*node) {
	for _, drill := range certify.Drills() {
		all = append(all, known(drill.ID, "fault", drill.Fault, "expected", drill.Expected, "restore", drill.Restore, "checks", certify.DrillChecks(), "observed_by", byCordon))
	}
	return all
}

func promotion(points map[string]string) (all []*node) {
	for _, id := range promotionKinds {
		row := groupOf("id", id)
		if points[id] != "" {
			row = groupOf("id", id, "point", points[id], "observed_by", byCordon)
		}
		all = append(all, row)
	}
	return all
}
