# Ships a bundle to each board, syncs a venv to it, and rolls back if that broke the service.
#
#   wheelhook bundle -r requirements.txt --device pi4:bookworm-64 -o bundle
#   ansible-playbook -i boards.ini deploy.yml -e bundle=$PWD/bundle
#
# The bundle carries wheelhook, so the boards need only Python:
# no pip, no compiler and no way to an index.
# Override the four defaults in the inventory.
- name: Deploy a bundle
  hosts: all
  gather_facts: false
  # One board goes first, so that a bad release stops there.
  serial: [1, "100%"]
  vars:
    folder: "{{ app_folder | default('/opt/app') }}"
    python: "{{ app_python | default('/usr/bin/python3') }}"
    restart: "{{ app_restart | default('systemctl restart app') }}"
    health_check: >-
      {{ app_health_check
         | default('curl --fail --retry 10 --retry-all-errors http://localhost:8000/health') }}
    wheelhook: ["{{ python }}", "{{ folder }}/bundle/wheelhook.pyz"]
    in_the_venv: ["--python", "{{ folder }}/venv", "--json"]

  tasks:
    - name: Ship the bundle
      ansible.builtin.copy:
        src: "{{ bundle }}/"
        dest: "{{ folder }}/bundle/"

    # If this fails, it has changed nothing.
    - name: Make or sync the venv
      ansible.builtin.command:
        argv: "{{ wheelhook + ['sync', folder ~ '/bundle', '--no-index', '--venv'] + in_the_venv }}"
      register: sync
      changed_when: >-
        sync.rc == 0 and (sync.stdout | from_json).packages + (sync.stdout | from_json).removed != []

    - name: Prove it, or go back
      block:
        - name: Restart the service
          ansible.builtin.shell: "{{ restart }}"
          when: sync.changed

        - name: Check its health
          ansible.builtin.shell: "{{ health_check }}"
          changed_when: false

      rescue:
        # Without a change of ours, a rollback would undo an earlier, good one.
        - name: Roll back
          ansible.builtin.command:
            argv: "{{ wheelhook + ['rollback'] + in_the_venv }}"
          when: sync.changed

        - name: Restart the earlier version
          ansible.builtin.shell: "{{ restart }}"
          when: sync.changed

        - name: Fail
          ansible.builtin.fail:
            msg: "The health check failed. {{ 'Rolled back.' if sync.changed else 'Nothing had changed.' }}"
