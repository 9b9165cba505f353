// Judges StreamApps with the code that Argo CD and Flux run. It reads a request on standard input, and prints their verdicts.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	argo "github.com/argoproj/argo-cd/v3/util/lua"
	"github.com/argoproj/gitops-engine/pkg/health"
	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/pkg/apis/kustomize"
	"github.com/fluxcd/pkg/runtime/cel"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type request struct {
	Argo argo.ResourceHealthOverrides
	Flux kustomize.CustomHealthCheck
	Apps map[string]*unstructured.Unstructured
}

type verdict struct {
	Argo        string `json:"argo"`
	ArgoMessage string `json:"argoMessage"`
	Flux        string `json:"flux"`
	PlainFlux   string `json:"plainFlux"`
}

func main() {
	var given request
	check(json.NewDecoder(os.Stdin).Decode(&given))
	flux := must(cel.NewStatusEvaluator(&given.Flux.HealthCheckExpressions))
	verdicts := map[string]verdict{}
	for name, app := range given.Apps {
		log.SetPrefix(name + ": ")
		byArgo := must(health.GetResourceHealth(app, given.Argo))
		if byArgo == nil {
			log.Fatal("Argo CD has no health check for this kind")
		}
		verdicts[name] = verdict{
			Argo:        string(byArgo.Status),
			ArgoMessage: byArgo.Message,
			Flux:        must(flux.Evaluate(context.Background(), app)).Status.String(),
			PlainFlux:   must(kstatus.Compute(app)).Status.String(),
		}
	}
	check(json.NewEncoder(os.Stdout).Encode(verdicts))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
