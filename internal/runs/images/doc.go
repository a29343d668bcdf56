// Package images fetches container images, unpacks each once, and keeps what runs as root have changed in them.
//
// A name is pinned to a digest, and all that is unpacked has been checked against that digest. An image may be
// hostile: nothing in it is executed, nothing is written outside its folder, and the work spent on it is bounded.
// What its programs do once a run starts them is the sandbox's concern. Signatures are not checked.
package images
