# scripts/dist runs nfpm with this in a directory that it has laid out like /usr.
name: sievefs
version: ${VERSION}
version_schema: none
arch: ${GOARCH}
section: utils
maintainer: The sievefs maintainers
description: |
  FUSE filesystem that turns small strided writes into a few large ones
  sievefs gathers writes in memory and sends them to a network store as large,
  locked ones. Files stay ordinary files in the backing directory.
recommends:
  - fuse3 # only users other than root need it
contents:
  - {src: bin/sievefs, dst: /usr/bin/sievefs}
  - {src: ../bin/sievefs, dst: /usr/sbin/mount.fuse.sievefs, type: symlink}
  - {src: lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
