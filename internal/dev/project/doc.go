// Package project holds the tests that are about the project as a whole: the
// direction of its imports, its promises to users and its documentation.
package project
