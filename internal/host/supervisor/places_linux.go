package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// places remembers which runs' folders each parent holds, because listing a crowded /tmp takes long.
var places struct {
	sync.Mutex
	listed map[string]place
}

// A place is a parent as it was last listed.
type place struct {
	folders  []string
	modified time.Time // zero if a later change might leave the time as it is
}

// knownFolders returns the folders of runs, dead or alive, as of the last listing.
func knownFolders() (folders []string) {
	places.Lock()
	defer places.Unlock()
	for _, parent := range parents() {
		folders = append(folders, places.listed[parent].folders...)
	}
	return folders
}

// currentFolders is knownFolders after a new listing of the parents that may have changed.
func currentFolders() []string {
	places.Lock()
	listed := map[string]place{}
	for _, parent := range parents() {
		listed[parent] = places.listed[parent].update(parent)
	}
	places.listed = listed
	places.Unlock()
	return knownFolders()
}

func (old place) update(parent string) (p place) {
	const coarsestClock = time.Second // of a file system
	dir, err := os.Open(parent)
	if err != nil {
		return p // a place that cannot be read holds no run
	}
	defer dir.Close()
	if info, err := dir.Stat(); err == nil && time.Since(info.ModTime()) > coarsestClock {
		if p.modified = info.ModTime(); p.modified.Equal(old.modified) {
			return old
		}
	}
	names, _ := dir.Readdirnames(0) // as above
	for _, name := range names {
		if strings.HasPrefix(name, folderPrefix) {
			p.folders = append(p.folders, filepath.Join(parent, name))
		}
	}
	slices.Sort(p.folders)
	return p
}
