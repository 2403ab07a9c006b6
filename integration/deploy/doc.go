// Package deploy tests sievefs as users get it: from a package, from source, and as an image.
package deploy
