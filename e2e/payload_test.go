package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// Memory is reused from one message to the next, and a retry holds on to it longest.
func TestPayloadsOfEverySizeStayIntactThroughRetries(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	texts, published := make([]string, 400), map[string]int{}
	for i := range texts {
		texts[i] = strings.Repeat(fmt.Sprint(i, " "), 1+random.IntN(2<<random.IntN(17)))
		published[texts[i]] = i
	}
	onBothSources(t, func(t *testing.T, start starter) {
		var refused sync.Map
		app := serve(t, func(p push) int {
			i, intact := published[p.text()]
			if !intact {
				t.Errorf("received %.100q, which was not published", p.text())
			}
			if _, again := refused.LoadOrStore(i, true); i%10 == 0 && !again {
				return http.StatusBadRequest
			}
			return http.StatusNoContent
		})
		_, c := start(app.variable(), withDeadLetters)
		c.publish(texts...)
		app.await(len(texts) + len(texts)/10)
		app.awaitTexts(texts...)
	})
}
