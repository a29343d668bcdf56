// Package swap changes many paths of a workspace, all or none, while its user goes on working in it.
//
// Each new version is built beside its place and exchanged with the old one in
// one step. What comes out is then compared with what was expected, so a file
// that was saved at the last moment stops the whole change and is put back.
//
// A journal outside the workspace names both versions of every path, and the
// store has their contents. After a kill or a power cut, that is enough to
// restore the old tree, whatever has become of the temporary files. It never
// removes a file whose content is neither version.
package swap
