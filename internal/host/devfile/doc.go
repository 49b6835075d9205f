// Package devfile gives a driver in user space what Linux gives the driver of a character device:
// the caller's memory, descriptors to hand out, word of their last close, and errors that are an
// errno. Packages uverbs and ucma are such drivers. It exists on Linux only.
package devfile
