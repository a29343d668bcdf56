organisation: example
version: 1
expires: 2099-01-01
classes: {paper-desk: product/cordon.yaml}
callers: [{uid: any, executable: any, classes: [paper-desk]}]
