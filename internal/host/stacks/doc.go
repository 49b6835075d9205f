// Package stacks turns the return addresses of another process into functions, files and lines.
package stacks
