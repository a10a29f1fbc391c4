# scripts/package defines version and staged.
Name: viplane
Version: %{version}
Release: 1
Summary: Keeps a training job's collectives fast beside checkpoints and dataset reads
License: MIT
AutoReqProv: no
%define _build_id_links none
%define __os_install_post %{nil}

%description
An eBPF traffic controller for AI training nodes. The service is installed disabled.

%install
cp -a %{staged}/. %{buildroot}

%post -f %{packaging}/after-install.sh

%preun -f %{packaging}/before-remove.sh

%files
%dir /etc/viplane
%dir /etc/viplane/viplane.toml.d
%config(noreplace) /etc/viplane/viplane.toml
/usr/bin/viplane
/usr/lib/systemd/system/viplane.service
/usr/lib/systemd/system-preset/50-viplane.preset
/usr/share/bash-completion/completions/viplane
/usr/share/fish/vendor_completions.d/viplane.fish
/usr/share/zsh/vendor-completions/_viplane
/usr/share/man/man1/*
/usr/share/viplane
%doc /usr/share/doc/viplane
