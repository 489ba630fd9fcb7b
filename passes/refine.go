package passes

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/samber/lo"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/internal/workload"
)

const profileFolder, profileFormat = "profiles", "berth.profile/1"

// profileFile is the latest measurements of one model, at one set of shapes, on one device.
type profileFile struct {
	Format string                             `json:"format"`
	Device string                             `json:"device"`
	Nodes  map[string]costmodel.KernelProfile `json:"nodes"`
}

var errProfileFormat = fmt.Errorf("this version of berth reads profiles in the format %q", profileFormat)

func (u *Unit) profilePath(d *exec.Device, model string) string {
	return u.Options.cachePath(profileFolder, fmt.Sprintf("%s-%.8x.json", model, sha256.Sum256([]byte(d.Identity()))))
}

// readProfiles returns none, and no error, if there is no such file.
func readProfiles(path string) (map[string]costmodel.KernelProfile, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var file profileFile
	err = cmp.Or(err, json.Unmarshal(data, &file))
	if file.Format != profileFormat && (err == nil || file.Format != "") {
		return nil, fmt.Errorf("the format is %q: %w", file.Format, errProfileFormat)
	} else if err != nil {
		return nil, err
	}
	return lo.PickBy(file.Nodes, func(_ string, p costmodel.KernelProfile) bool { return p.Median >= 0 }), nil
}

// loadProfiles finds what earlier runs of this graph measured on these very devices.
func (u *Unit) loadProfiles() {
	u.profiles = map[string]map[string]costmodel.KernelProfile{}
	if _, err := os.Stat(u.Options.cachePath(profileFolder)); err != nil {
		return
	}
	model := workload.Digest(u.Graph.Nodes)
	for i := range u.devices {
		path := u.profilePath(&u.devices[i], model)
		var err error
		if u.profiles[u.devices[i].Name], err = readProfiles(path); err != nil {
			u.Options.logger().Warn("ignoring a stored profile", "file", path, "error", err)
		}
	}
}

// markProfiled has the unit's machine call a device profiled if profiles give nearly all of the model's time on it.
func (u *Unit) markProfiled() {
	const nearlyAll = 0.9
	for i := range u.devices {
		d := &u.devices[i]
		if len(u.profiles[d.Name]) == 0 {
			continue
		}
		var all, profiled, sure float64
		for _, n := range u.Graph.Nodes {
			if n.IsView() || u.refusal(n, d) != nil {
				continue
			}
			estimate, _ := u.estimate(d, n) // enumerating has priced it
			took := float64(estimate.Cost.PerRun.Execution)
			if all += took; estimate.Source == costmodel.Profiled {
				profiled, sure = profiled+took, sure+lo.Ternary(estimate.Confidence == costmodel.High, took, 0)
			}
		}
		if profiled > nearlyAll*all {
			machine := *u.Machine
			machine.Devices, u.Machine = slices.Clone(machine.Devices), &machine
			machine.Devices[i].Source = costmodel.Profiled
			machine.Devices[i].Confidence = lo.Ternary(sure > all/2, costmodel.High, costmodel.Medium)
		}
	}
}

// storeProfiles keeps what is known of the nodes that ran elsewhere this time. A failure only costs a refinement.
func (u *Unit) storeProfiles(nodes []NodeProfile) {
	if u.Options.cachePath() == "" {
		return
	}
	model := workload.Digest(u.Graph.Nodes)
	for device, nodes := range lo.GroupBy(nodes, func(n NodeProfile) string { return n.Device }) {
		d := u.device(device)
		if identity, here := u.identityHere(d); !here || identity != d.Identity() {
			continue // the plan is for another machine, of which these times say nothing
		}
		path := u.profilePath(d, model)
		known, err := readProfiles(path)
		if !errors.Is(err, errProfileFormat) { // a damaged file is replaced, but a later release's is not
			measured := lo.SliceToMap(nodes, func(n NodeProfile) (string, costmodel.KernelProfile) { return n.Name, n.KernelProfile })
			var data []byte
			if data, err = json.Marshal(profileFile{profileFormat, d.Identity(), lo.Assign(known, measured)}); err == nil {
				err = store(path, data)
			}
		}
		if err != nil {
			u.Options.logger().Warn("cannot store a profile", "file", path, "error", err)
		}
	}
}

// identityHere returns the identity of the hardware that stands for d when the plan runs on this machine.
func (u *Unit) identityHere(d *exec.Device) (string, bool) {
	if u.Options.Machine == nil {
		return d.Identity(), true
	}
	found, _ := d.Provider.Detect() // an error means no devices
	here, ok := lo.Find(found, func(f exec.Detected) bool { return f.Device.Index == d.Index })
	here.Device.Threads = u.running(d).Threads
	return here.Device.Identity(), ok
}
