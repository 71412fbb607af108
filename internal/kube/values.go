package kube

// The first bytes of each form of stored value. JSON has no mark.
const (
	ProtobufMark  = "k8s\x00"
	CBORMark      = "\xd9\xd9\xf7"
	EncryptedMark = "k8s:enc:"
)
