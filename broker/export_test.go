package broker

var Unpack = unpack
