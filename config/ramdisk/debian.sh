#!/usr/bin/env bash
# Functions that fetch Debian's packages and unpack them into a folder. They need no root, and install nothing.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/hostleased

# apt-get with lists and downloads of its own. The first argument is the dpkg status file to resolve against.
private_apt() {
  apt-get -qq -o Dir::State="$cache/apt" -o Dir::State::status="$1" -o Dir::Cache="$cache/apt" \
    -o Dir::Etc::sourcelist="$cache/apt/sources.list" -o Dir::Etc::sourceparts=/dev/null \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 "${@:2}" >&2
}

# Takes this machine's mirrors, and adds the component that has the firmware of network cards.
update_lists() {
  if ! grep -qx ID=debian /etc/os-release || [[ $(uname -m) != x86_64 ]]; then
    echo "This needs Debian 12 on x86-64. A container will do." >&2
    return 1
  fi
  local release
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  mkdir -p "$cache/apt/lists/partial"
  # shellcheck disable=SC2016 # apt fills these in
  apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Identifier: Packages' |
    grep -E "(/debian(-security)?/?|\.list/?) $release(-updates|-security)?$" | sort -u |
    sed 's|.*|deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] & main non-free-firmware|' \
      >"$cache/apt/sources.list"
  # The machine's hooks are about its own lists.
  echo '#clear APT::Update;' >"$cache/apt/no-hooks.conf"
  private_apt /dev/null -c "$cache/apt/no-hooks.conf" update
}

# unpack FOLDER STATUS PACKAGE...: the packages, and those of their dependencies that STATUS does not list.
unpack() {
  local folder=$1 status=$2 downloads=$1/.downloads package top
  mkdir -p "$downloads/partial" "$folder"/usr/{bin,sbin,lib,lib64}
  for top in bin sbin lib lib64; do ln -sfn "usr/$top" "$folder/$top"; done
  private_apt "$status" -o Dir::Cache::archives="$downloads" -o Debug::NoLocking=true \
    install --download-only --no-install-recommends --allow-downgrades "${@:3}"
  for package in "$downloads"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C "$folder" --keep-directory-symlink --no-same-owner \
      --no-same-permissions --exclude ./usr/share/doc --exclude ./usr/share/man --exclude ./usr/share/locale
  done
  rm -r "$downloads"
}
