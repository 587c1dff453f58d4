// Package limiterdtest is for an application's tests. It has a fake daemon, and starts real ones.
package limiterdtest

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Daemon runs the `limiterd serve` that is on the PATH, with these flags, until the test ends. It
// gives its address.
func Daemon(t testing.TB, flags ...string) string {
	t.Helper()
	daemon := exec.Command("limiterd", append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	// A developer's own settings could point it at a real store.
	daemon.Env = slices.DeleteFunc(os.Environ(), func(it string) bool { return strings.HasPrefix(it, "LIMITERD_") })
	daemon.Stderr = t.Output()
	output, err := daemon.StdoutPipe()
	if err == nil {
		err = daemon.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		daemon.Process.Kill()
		daemon.Wait()
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	address, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		t.Fatal("limiterd did not start")
	}
	return address
}
